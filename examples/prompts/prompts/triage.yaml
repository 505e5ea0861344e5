name: triage
version: 1.0.0
description: Sends a customer's message to the right team.
model: gpt-4o-mini
temperature: 0
max_tokens: 200
messages:
  - role: system
    content: |
      You sort customers' messages. Answer in JSON, with two keys:
      "team", which is billing, shipping or account, and
      "reply", one kind sentence in the customer's own language.
      Never promise a refund.
  - role: user
    content: "{{ user_input }}"
