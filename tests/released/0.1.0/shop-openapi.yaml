openapi: 3.0.3
info: {title: Shop, version: 2024-01-01}
security:
  - token: []
paths:
  /orders/{order_id}:
    parameters:
      - {name: order_id, in: path, required: true, schema: {type: string}}
    get:
      operationId: order_get
      summary: Fetch an order.
      tags: [orders]
      parameters:
        - {name: X-Locale, in: header, schema: {type: string}}
        - {name: Host, in: header, schema: {type: string}}
        - {name: customer, in: query, schema: {type: string}}
    patch:
      operationId: order_update
      summary: Change an order.
      tags: [orders]
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Order"
                - properties:
                    order_id: {type: string}
  /refunds:
    get:
      operationId: refund_search
      summary: Find refunds.
      tags: [refunds]
      parameters:
        - {name: order_id, in: query, required: true, schema: {type: string}}
        - {name: "page[size]", in: query, schema: {type: integer, default: 20}}
    post:
      operationId: refund_create
      summary: Refund an order.
      tags: [refunds]
      parameters:
        - {name: Idempotency-Key, in: header, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [order_id, amount_cents]
              properties:
                order_id: {type: string}
                amount_cents: {type: integer, minimum: 0, exclusiveMinimum: true}
                reference: {type: string}
                customer: {type: string}
                lines:
                  type: array
                  items:
                    type: object
                    properties:
                      sku: {type: string}
                      restock: {type: boolean}
  /refunds/{refund_id}:
    delete:
      operationId: refund_cancel
      summary: Cancel a refund.
      tags: [refunds]
      parameters:
        - {name: refund_id, in: path, required: true, schema: {type: string}}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  schemas:
    Order:
      type: object
      required: [id]
      properties:
        id: {type: string, readOnly: true}
        note: {type: string, nullable: true}
        country: {type: string, enum: [SE, NO], default: SE}
