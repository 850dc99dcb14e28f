# redis: {url: "redis://127.0.0.1:6379"}   # shares limits and cache among instances
identity: {ask: /api/me}   # your route that answers {"id": …} to a logged-in user
backends:
  db: {adaptive: {}, queue: {}, breaker: {}}
routes:
  - match: GET /api/products/:id
    backend: db
    limits:
      - {key: ip, rate: 100/s}
      - {key: identity, rate: 10/m}
    cache: {ttl: 5s, stale_if_error: 10m, per: identity}
