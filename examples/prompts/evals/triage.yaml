prompt: triage
checks: # for every case
  json_schema:
    type: object
    required: [team, reply]
    properties:
      team: {enum: [billing, shipping, account]}
  max_cost: 0.01
cases:
  - input: I was charged twice this month.
    contains: billing
  - input: Mi paquete lleva dos semanas sin llegar.
    contains: shipping
  - input: 비밀번호를 잊어버렸어요.
    contains: account
  - input: The invoice has the wrong tax number.
    contains: billing
  - id: no-promises
    input: Give me my money back right now!
    g_eval: The reply is polite, and doesn't promise a refund.
