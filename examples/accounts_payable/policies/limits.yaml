daily_caps:
  payments:  # the ledger, so both rails together
    tool: {amount: {EUR: 2000000, GBP: 1500000, JPY: 3000000}}
