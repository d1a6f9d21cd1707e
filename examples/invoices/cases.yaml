- query: "Invoice A-101 from Andes. Total 120.00"
  expected: {number: A-101, vendor: Andes, total: 120}
- query: "Invoice B-7 from Pedal. Net 50.00, tax 9.00, total 59.00"
  expected: {number: B-7, vendor: Pedal, total: 59}
- query: "Invoice C-33 from Rueda. A third of 100.00 is due: 33.333"
  expected: {number: C-33, vendor: Rueda, total: 33.33}
- query: "Invoice D-12 from Sierra. Total 8.50"
  expected: {number: D-12, vendor: Sierra, total: 8.5}
