# The rules were written before any was fitted.
version: 1
flows:
  taiwan:
    kind: credit
    roles: {id: ID, label: default.payment.next.month}
    fields:
      LIMIT_BAL: number
      PAY_0: number
      PAY_2: number
      PAY_3: number
      PAY_4: number
      PAY_5: number
      PAY_6: number
      BILL_AMT1: number
      BILL_AMT2: number
      BILL_AMT3: number
      BILL_AMT4: number
      BILL_AMT5: number
      BILL_AMT6: number
      PAY_AMT1: number
      PAY_AMT2: number
      PAY_AMT3: number
      PAY_AMT4: number
      PAY_AMT5: number
      PAY_AMT6: number
    model:
      monotone: {LIMIT_BAL: down, PAY_AMT1: down}
      pricing_rules:
        - name: weak_and_small_limit
          reason: Low credit limit
          when:
            points: {under: 600, between: [500, 660]}
            LIMIT_BAL: {under: 50000, between: [20000, 150000]}
          odds: {raise: 15%, between: [0%, 200%]}
        - name: late_and_paying_little
          reason: Behind, and repaying little
          when:
            PAY_0: {over: 0, between: [0, 3]}
            PAY_AMT1: {under: 1000, between: [100, 5000]}
          odds: {raise: 15%, between: [0%, 200%]}
  hmeq:
    kind: credit
    roles: {label: BAD}
    fields:
      LOAN: number
      MORTDUE: number
      VALUE: number
      YOJ: number
      DEROG: number
      DELINQ: number
      CLAGE: number
      NINQ: number
      CLNO: number
      DEBTINC: number
      REASON: category
      JOB: category
    model:
      monotone: {DEROG: up, DELINQ: up, NINQ: up}
      pricing_rules:
        - name: weak_and_indebted
          reason: Debts are high for the income
          when:
            points: {under: 600, between: [500, 660]}
            DEBTINC: {over: 40, between: [30, 50]}
          odds: {raise: 15%, between: [0%, 200%]}
        - name: new_and_searching
          reason: Many inquiries on a short history
          when:
            CLAGE: {under: 120, between: [60, 200]}
            NINQ: {over: 2, between: [0, 6]}
          odds: {raise: 15%, between: [0%, 200%]}
  lending_club:
    kind: credit
    roles: {label: loan_status}
    labels: {bad: [Charged Off], good: [Fully Paid]}
    fields:
      loan_amnt: number
      annual_inc: number
      dti: number
      term: category
      emp_length: category
      home_ownership: category
      purpose: category
    model:
      monotone: {annual_inc: down, dti: up}
      pricing_rules:
        - name: weak_and_indebted
          reason: Debts are high for the income
          when:
            points: {under: 600, between: [500, 660]}
            dti: {over: 25, between: [15, 35]}
          odds: {raise: 15%, between: [0%, 200%]}
        - name: large_for_income
          reason: The loan is large for the income
          when:
            loan_amnt: {over: 15000, between: [8000, 30000]}
            annual_inc: {under: 50000, between: [30000, 80000]}
          odds: {raise: 15%, between: [0%, 200%]}
  simulated:
    kind: credit
    roles: {label: bad}
    fields:
      x0: number
      x1: number
      x2: number
      x3: number
      x4: number
      x5: number
      volatility: number
    model:
      monotone: {x0: up, x1: up, x2: up, x3: up, x4: up, x5: up, volatility: up}
      pricing_rules:
        - name: volatile_income
          reason: Income varies too much
          when:
            points: {under: 600, between: [500, 660]}
            volatility: {over: 0.3, between: [0.1, 0.7]}
          odds: {raise: 15%, between: [0%, 300%]}
