# Contracts for imported tools. Review this file, commit it, and use it with load_tools("shop.yaml").
#
# side_effect  read, write, external, financial or destructive
# approval     never, always, or {role: finance, above: 5000} with `amount: ARGUMENT`
# retry        never, unless you say idempotent or idempotent_with_key, or add `reconcile:`
#
# Delete the tools that the agent should not have. Importing again keeps your edits.
# ${NAME} is a credential, read from the worker's environment.

openapi:
  spec: shop-openapi.yaml
  url: ${plain:SHOP_URL}
  headers:
    Authorization: Bearer ${SHOP_TOKEN}
  # idempotency_header: Idempotency-Key  # if the service takes one on every write

tools:
  order_get:  # GET /orders/{order_id}
    side_effect: read
  order_update:  # PATCH /orders/{order_id}
    side_effect: write
    approval: {role: approver}
  refund_search:  # GET /refunds
    side_effect: read
    hidden: true
  refund_create:  # POST /refunds
    side_effect: financial
    approval:                   # If Idempotency-Key is honoured, add retry: idempotent_with_key
      role: approver
      above: 100
      expires: 36500d
    amount: amount_cents
    retry: reconcile
    fill:
      reference: ${idempotency_key}
    errors:
      No such order: not_found
    reconcile:
      tool: refund_search
      args:
        order_id: ${args.order_id}
      at: data
      where:
        reference: ${idempotency_key}
    undo:
      tool: refund_cancel
      args:
        refund_id: ${result.id}
  refund_cancel:  # DELETE /refunds/{refund_id}
    side_effect: write
    approval: {role: approver}

imported:  # What the server said. The model reads it; a tool that drifts from it is held.
  order_get:
    description: Fetch an order.
    arguments: {type: object, properties: {order_id: {type: string}, X-Locale: {
            type: string}, customer: {type: string}}, required: [order_id]}
    read_only: true
    http: {method: GET, path: '/orders/{order_id}', places: {order_id: {name: 
            order_id, to: path, style: simple}, X-Locale: {name: X-Locale, to: 
            header, style: simple}, customer: {name: customer, to: query, style: 
            form, explode: true}}}
  order_update:
    description: Change an order.
    arguments: {type: object, properties: {order_id: {type: string}, note: {type: [
            string, 'null']}, country: {type: string, enum: [SE, NO], default: 
            null}, body_order_id: {type: string}}, required: [order_id], $defs: {
        Order: {type: object, required: [], properties: {note: {type: [string, 'null']},
            country: {type: string, enum: [SE, NO], default: SE}}}}}
    http: {method: PATCH, path: '/orders/{order_id}', media: application/json, 
        places: {order_id: {name: order_id, to: path, style: simple}, note: {
            name: note, to: field, style: form, explode: true}, country: {name: 
            country, to: field, style: form, explode: true}, body_order_id: {
            name: order_id, to: field, style: form, explode: true}}}
  refund_search:
    description: Find refunds.
    arguments: {type: object, properties: {order_id: {type: string}, 'page[size]': {
          type: integer, default: 20}}, required: [order_id]}
    read_only: true
    http: {method: GET, path: /refunds, places: {order_id: {name: order_id, to: 
            query, style: form, explode: true}, 'page[size]': {name: 'page[size]',
          to: query, style: form, explode: true}}}
  refund_create:
    description: Refund an order.
    arguments: {type: object, properties: {order_id: {type: string}, 
          amount_cents: {type: integer, exclusiveMinimum: 0}, reference: {type: 
            string}, customer: {type: string}, lines: {type: array, items: {type: 
              object, properties: {sku: {type: string}, restock: {type: boolean}}}}},
      required: [order_id, amount_cents]}
    http: {method: POST, path: /refunds, media: 
        application/x-www-form-urlencoded, key_header: Idempotency-Key, places: {
        order_id: {name: order_id, to: field, style: form, explode: true}, 
          amount_cents: {name: amount_cents, to: field, style: form, explode: 
            true}, reference: {name: reference, to: field, style: form, explode: 
            true}, customer: {name: customer, to: field, style: form, explode: 
            true}, lines: {name: lines, to: field, style: form, explode: true}}}
  refund_cancel:
    description: Cancel a refund.
    arguments: {type: object, properties: {refund_id: {type: string}}, required: [
        refund_id]}
    http: {method: DELETE, path: '/refunds/{refund_id}', places: {refund_id: {
            name: refund_id, to: path, style: simple}}}
