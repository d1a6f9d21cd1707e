# Which of three models is enough? It runs offline: ciel-eval matrix
dataset: cases.csv
provider: python
check: [exact_match]
variants: # the first is the reference; with real models, write `large: {model: gpt-5.4}`
  large: {target: "models.py:large"}
  small: {target: "models.py:small"}
  tiny: {target: "models.py:tiny"}
