mode: shadow
identity: {ask: /api/me, id: id, plan: plan}
backends:
  db: {timeout: 2s, adaptive: {}, queue: {}, breaker: {}}
routes:
  - name: product
    match: GET /api/products/:id
    backend: db
    limits:
      - {key: ip, rate: 100/s}
      - {key: identity, rate: 10/m}
    cache: {ttl: 5s, stale_if_error: 10m, public: true, tags: ["product:{id}"]}
  - name: update
    match: PUT /api/products/:id
    backend: db
    priority: high
    invalidates: ["product:{id}"]
