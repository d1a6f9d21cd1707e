# A router for a bank's messages. It runs offline: ciel-eval run
# To see a change blocked: ciel-eval regression --baseline results.json --target app.py:reordered
dataset: cases.csv
provider: python
target: app.py:route
checks: [classify]
threshold: 0.7
deterministic: true # its rules never vary; leave this out for a real model
