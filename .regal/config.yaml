project:
  roots:
    - src/counterfoil/policies/rego
rules:
  idiomatic:
    directory-package-mismatch:
      level: ignore # every folder of rules adds to the one package `rules`
  performance:
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
  style:
    external-reference:
      ignore:
        files: ["*_test.rego"]
  imports:
    unresolved-reference:
      except-paths: # users' rules and data, and what the bundle adds
        - data.rules
        - data.rules.*
        - data.counterfoil.built
        - data.counterfoil.outputs.entry_keys
        - data.allowed_recipients
        - data.allowed_recipients.*
        - data.bank_change
        - data.bank_change.*
        - data.business_hours
        - data.business_hours.*
        - data.daily_caps
        - data.daily_caps.*
        - data.split_payments
        - data.split_payments.*
        - data.tenant_isolation
        - data.tenant_isolation.*
        - data.untrusted_content
        - data.untrusted_content.*
