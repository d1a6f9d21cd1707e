# Did retrieval or the answer go wrong? It runs offline: ciel-eval run
# To see a passage lost: ciel-eval regression --baseline results.json --target app.py:by_title
# To see a wrong answer with the passage in hand: ciel-eval regression --baseline results.json --target app.py:terse
dataset: cases.yaml
provider: python
target: app.py:answer
checks: [contains, "recall_at:2", "mrr:0.5"]
deterministic: true # its rules never vary; leave this out for a real model
