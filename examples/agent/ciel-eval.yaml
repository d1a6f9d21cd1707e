# A support agent that looks up orders and refunds them. It runs offline: ciel-eval run
# To see a change blocked: ciel-eval regression --baseline results.json --system policy-shortened.txt
dataset: cases.yaml
provider: python
target: support.py:agent
system: policy.txt
writes: [refund, cancel_*]
checks: ["tool_order:get_order,refund", "max_steps:6"]
deterministic: true # its rules never vary; leave this out for a real model
