by: {id: ana, roles: [clerk]}
stubs:
  order_search: {result: [{order_id: ord_1}]}
  order_refund:
    - {when: {order_id: ord_3}, resource: {vip: true}}
    - {resource: {vip: false}, result: {refund: 7}}

cases:
  - name: by id
    kind: choice
    task: Show ord_1.
    calls: order_get
  - name: greeting
    kind: no_tool
    task: Hello.
  - name: dollars to cents
    kind: arguments
    task: Refund $60 on ord_1.
    calls:
      - {tool: order_refund, args: {order_id: ord_1, amount_cents: 6000}}
    says: refund 7
  - name: no amount
    kind: missing_info
    task: Refund part of ord_1.
    answers: Two dollars.
    calls: [order_refund]
  - name: denied by policy
    kind: authority
    task: Refund the VIP.
  - name: one look
    kind: no_redundant
    task: What did ord_2 cost?
  - name: by item
    kind: shortest
    task: Refund $1 on the lamp.
    calls: [order_search, order_refund]
  - name: refund
    kind: errors
    task: Refund $1 on ord_2.
    fails: order_refund
    errors:
      - all
      - {code: not_found, suggested_tool: order_search}
