# A project file that uses every section and every key that is read only when it is given.
# project_file.py loads it to learn what the loader accepts. It is not meant to be a sensible one.
version: 1
currency: USD
rates: {EUR: 1.08}
archive: {retention: 2555d}
lists:
  blocked: {file: blocked.txt}
  blocked_cards: {managed: true, of: card}
  sanctioned: {of: name, members: [Example Trading Company]}
  phones: {managed: true, of: phone, calling_code: 44}
tables:
  customers:
    file: customers.csv
    key: customer_id
    fields: {segment: category}
triton:
  quotas: {transactions: 4GB}
webhooks:
  ops:
    url: ${OPS_URL}
    secret: ${OPS_SECRET}
    events: [drift_alert]
streams:
  refunds:
    roles: {time: at, customer: customer, payment: payment_id}
    reverses: {flow: transactions, event: payment}
  results:
    roles: {time: at, payment: payment_id}
    fields: {passed: boolean}
    settles: {flow: transactions, event: payment, passed: passed}
console:
  url: https://risk.example.com
  oidc:
    issuer: https://login.example.com
    client_id: riskstream
    roles: {admin: [risk-admins]}
flows:
  transactions:
    on_invalid: review
    fallback: [local]
    label_maturity: 14d
    roles:
      id: id
      time: {path: created_at, format: epoch_s, looks: back}
      amount: {path: amount, minor_units: true, decimal: point}
      card: card
      customer: customer
    fields:
      channel: {type: category}
      issuer: {type: category, from: card, part: first_6}
      gift_total:
        type: number
        from: items.*.price
        agg: sum
        where: kind == 'gift'
        item_fields: {kind: {type: category, from: product.kind}}
    features:
      card_mean_1d: {by: card, agg: mean, of: amount, window: 1d, only: good}
      card_mean_90d: {by: card, agg: mean, of: amount, window: 90d, coarse: {after: 1d, step: 1h}}
      over_mean: {expr: amount / card_mean_1d}
      kept: {by: card, agg: sum, of: amount, window: day, zone: UTC, only: approved, net: true}
      refunds: {from: refunds, by: customer, agg: count, window: 1d}
      segment: {table: customers, key: customer, field: segment}
    thresholds: {challenge: 0.05}
    rules:
      - {name: large, when: amount > 5000, then: review, on_missing: review}
      - {name: tiny, when: amount < 1, then: decline, add: {list: blocked_cards, value: card, for: 1d}}
    outputs:
      queue: {type: category}
    decision_tables:
      queues:
        inputs: [channel]
        decimal: point
        rows: [{channel: web, queue: online}]
        otherwise: usual
    experiment: {name: milder, share: 10%, by: customer, thresholds: {challenge: 0.1}}
    tests:
      - {name: large, event: {amount: 600000}, score: 0.1, outcome: review, arm: control}
    model:
      kind: ensemble
      on_missing: review
      ensemble:
        members: {trees: {}, neural: {budget: 15ms}}
        routes:
          - {name: medium, input: amount, from: 100, below: 500, members: [trees]}
      hardening:
        controls: {amount: 50, timing: 6h}
      runtime: {precisions: [int8]}
    drift:
      false_alerts_a_month: 1
      silences: [{from: 2025-11-28, until: 2025-12-03}]
    retraining: {every: 30d}
    exploration: {share: 0.02, max_amount: 50}
  applications:
    roles: {id: id, time: created_at, amount: amount}
    fields: {income: number}
    model:
      monotone: {income: down}
      pricing_rules:
        - name: low_income
          reason: Income is low
          when: {income: {under: 20000}}
          odds: {raise: 15%}
        - name: high_income
          reason: Income is high
          when: {income: {over: 90000}}
          odds: {lower: 15%}
    scorecard:
      grades: {A: 5%, B: 100%}
    reasons:
      income: {low: Income is too low}
    notice:
      creditor: {name: A lender, address: Its address}
      agency: {name: An agency, address: Its address}
      bureau: {name: A bureau, address: Its address, phone: 800-555-0100}
      score: {low: 300, high: 850}
    pricing: {funding_cost: 4%, margin: 3%, loss_given_default: 60%, max_apr: 24%}
    rules:
      - {name: round_amount, kind: fraud, when: amount == 10000, then: review}
  checked_applications:
    kind: credit
    roles: {id: id, time: created_at, amount: amount}
    evidence:
      graph: {links: {phone: phone}, calling_code: 44, fraud_within: 90d}
      documents: {store: uploads, files: attachments}
      text: {of: purpose, intents: [gambling]}
      sources:
        bureau:
          url: https://bureau.example/v1/reports
          max_calls: {hour: 100, day: 1000, month: 10000}
          fields:
            bureau_score: {type: number, from: report.score}
