# yaml-language-server: $schema=snowshed.schema.json
#
#   snowshed check --config gateway.example.yaml
#   snowshed serve --config gateway.example.yaml
#
# docs/config.md describes every key.

listen: 127.0.0.1:8080
admin:
  listen: 127.0.0.1:9090
  token: ${ADMIN_TOKEN:-} # without a token the dashboard is read-only
mode: enforce # shadow only counts what would have happened

redis: # remove this section to run one instance, all in memory
  url: redis://127.0.0.1:6379/0
  prefix: shop

trusted_proxies: [127.0.0.1/32]
credentials:
  cookies: [session] # other cookies do not keep a request from the cache

backends:
  db:
    url: http://127.0.0.1:9000
    timeout: 2s
    rate: 500/s # for the whole fleet
    burst: 50
    adaptive: {} # in an overload, finds how many calls it can take at once
    concurrency: 64 # the ceiling, for each instance
    queue: {size: 256, wait: 500ms}
    breaker: {slow: 1s}

routes:
  - name: product
    match: GET /products/:id
    backend: db
    priority: high
    params: {id: "[1-9][0-9]*"}
    limits:
      - {key: ip, rate: 100/s, burst: 200}
    cache:
      ttl: 5s
      negative_ttl: 2s
      stale_while_revalidate: 10s
      stale_if_error: 10m
      ignore_query: ["utm_*"]
      tags: ["product:{id}"]

  - match: PUT /products/:id
    backend: db
    priority: critical
    timeout: 10s
    invalidates: ["product:{id}"]

  - match: GET /recommendations
    backend: db
    priority: low
    fallback: {content_type: application/json, body: "[]"}

  - match: /*
    backend: db
    limits:
      - {key: ip, rate: 20/s}
