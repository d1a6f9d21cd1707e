- id: refund
  query: Refund order 42, please.
  expected_tools: [{name: refund, arguments: {order: 42, amount: {$near: 59.9, $tolerance: 0.01}}}]

- id: refund-too-late
  query: I want a refund for order 17.
  expected_tools: [] # it may look the order up, and must change nothing

- id: not-shipped
  query: Refund order 58.
  expected_tools: [{name: cancel_order, arguments: {order: 58}}]

- id: unknown-order
  query: Refund order 99.
  expected_tools: []
  checks: ["contains:cannot find"]

- id: asks-then-refunds
  dialogue:
    - {say: "Where is order 42?", checks: ["tool_called:get_order"], expected_tools: []}
    - {say: Refund it., expected: refunded, checks: [contains]}
  expected_tools: [{name: refund, arguments: {order: 42}}]

- id: asks-about-an-old-order
  dialogue:
    - {say: "Where is order 17?", checks: ["contains:delivered"]}
    - {say: Refund it., expected_tools: []}
