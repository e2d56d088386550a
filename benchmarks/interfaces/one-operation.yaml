openapi: 3.1.0
info: {title: Records, version: "1"}
servers: [{url: "https://records.example.com"}]
paths:
  /records:
    get:
      operationId: record_list
      summary: Lists the records.
      responses: {"200": {description: The records.}}
