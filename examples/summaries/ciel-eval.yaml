# Are the summaries worse than main's? It runs offline: ciel-eval run
# To see a change blocked: ciel-eval regression --baseline results.json --prompt prompt-brief.txt
dataset: cases.csv
provider: python
target: app.py:summarise
prompt: prompt.txt
checks: ["pairwise:Keeps the facts that a reader needs"]
judge-provider: python # with a real model, write judge-provider: openai and a judge-model
judge-target: app.py:judge
