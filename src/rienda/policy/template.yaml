# Rienda's settings. Every key is optional, and `rienda check` validates them.

# Keep each step's masked prompt, reasoning, arguments and result for 7 days, to see why a run went wrong.
# Without this line, only figures and hashes are kept.
record: content

# mode: observe             # record what would be stopped, and stop nothing: a safe first week
# auth: keys                # the default off loopback; make keys with `rienda keys create NAME`
# data_dir: .rienda         # the ledger and receipts, relative to this file
# retention_days: 90

task_budget:                # for each run, with its sub-agents
  max_estimated_cost: 5     # dollars
  # deadline_ms: 600000
  # max_tool_calls: 100
  # max_steps: 200          # model calls

key_budget:
  daily_cost: 50            # dollars a day, in UTC; callers without a key share one such budget

# With no `providers`, OpenAI's and Anthropic's models work at their public prices, with
# $OPENAI_API_KEY and $ANTHROPIC_API_KEY, else with each caller's own credential.
# providers:
#   openai: {base_url: "https://api.openai.com/v1", api_key_env: OPENAI_API_KEY}
#   local: {base_url: "http://127.0.0.1:8000/v1", self_hosted: true}    # free unless priced
# models:
#   gpt-4o:
#     provider: openai
#     price: {input: 2.50, output: 10.00}    # dollars per million tokens; only to override or supply a price
#     fallback: [small]
#   small: {provider: local, name: qwen3-8b}

# tools:
#   read_inbox: {timeout_ms: 8000, max_attempts: 3, side_effects: false, polling: true}
#   refund: {approval: true}                 # waits for a person

# Masking and the loop guard are on by default.
# pii:
#   allow: [Ada Lovelace]
# loops: {max_repeats: 3}    # also stop after 3 identical calls in a row, whatever they return

# context: {max_tokens: 60000}    # cut a longer history down, old tool results first
# outage:
#   message: We can't answer right now. The team has been told.

# telemetry: {phoenix: "http://127.0.0.1:6006"}    # or langfuse, or otlp_endpoint
# alerts: {webhook: "https://example.com/hook"}
