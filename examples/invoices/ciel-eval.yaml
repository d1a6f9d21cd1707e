# Reads invoices into JSON. It runs offline: ciel-eval run
# To see a change blocked: ciel-eval regression --baseline results.json --target app.py:first_amount
dataset: cases.yaml
provider: python
target: app.py:extract
checks:
  - json_fields: {tolerance: {total: 0.01}}
  - python:checks.py:number_is_in_the_text
  - python:checks.py:total_is_positive
deterministic: true # its rules never vary; leave this out for a real model
