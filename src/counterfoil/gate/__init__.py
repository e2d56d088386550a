"""The gate: one call, from its proposal to its outcome. It knows neither Temporal nor who proposed the call.

`submit` freezes a call. `advance` takes it through the lifecycle: `decide` rules on each send, from what
`facts` gathered; `attempt` runs the tool; `evidence` reads what came back; and `reconcile` asks after a
lost reply.
"""
