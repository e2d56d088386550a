# The contracts of the scripted service in imported.py.

openapi:
  spec: imported.json
  url: ${plain:CHAOS_SERVICE_URL}

tools:
  search:  # GET /payments
    side_effect: read
    hidden: true
    pages: {cursor: onward, into: cursor}
  reconcile_imported:  # POST /payments
    side_effect: financial
    approval: never
    timeout: 3s
    late_window: 10s
    fill: {reference: "${idempotency_key}"}
    success: {ok: true}
    errors: {exceeds_balance: business_rule_failed}
    reconcile:
      tool: search
      args: {about: "${idempotency_key}"}
      at: data
      where: {reference: "${idempotency_key}"}

imported:  # What the server said. The model reads it; a tool that drifts from it is held.
  search:
    description: "Lists payments."
    arguments: {"type": "object", "properties": {"about": {"type": "string"}, "cursor": {"type": "string"}}, "required": []}
    read_only: true
    http: {"method": "GET", "path": "/payments", "places": {"about": {"name": "about", "to": "query", "style": "form", "explode": true}, "cursor": {"name": "cursor", "to": "query", "style": "form", "explode": true}}}
  reconcile_imported:
    description: "Pays an invoice."
    arguments: {"type": "object", "properties": {"ref": {"type": "string"}, "reference": {"type": "string"}}, "required": ["ref"]}
    http: {"method": "POST", "path": "/payments", "media": "application/json", "places": {"ref": {"name": "ref", "to": "field", "style": "form", "explode": true}, "reference": {"name": "reference", "to": "field", "style": "form", "explode": true}}}
