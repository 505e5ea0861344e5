# `rienda eval evals/triage.yaml` needs OPENAI_API_KEY. To use another provider, list it and its model here.
prompts_dir: prompts
evals:
  judge: gpt-4o
  max_cost: 1
