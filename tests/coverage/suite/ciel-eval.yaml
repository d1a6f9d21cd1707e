# A prompt with rules that no case tests, for test_real_model.py.
dataset: cases.yaml
system: system.txt
provider: openai
base-url: http://127.0.0.1:8080/v1
model: smollm2-360m
param: {temperature: 0, max_tokens: 20}
judge-param: {temperature: 0, max_tokens: 100}
deterministic: true
concurrency: 1
timeout: 600
