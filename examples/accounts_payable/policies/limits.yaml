daily_caps:
  invoice_pay:
    tool: {amount: 2000000}
