# The shop's whole policy. The handlers know nothing of it.

redis:
  prefix: snowshed-shop # the client itself is made in Go
  timeout: 250ms # more than the usual 50ms, since the embedded Redis shares this process's CPU
  max_rate: 1000/s # about what the embedded Redis can take; past it, the gateway does without

# Seals the reviews that wait in Redis, and signs the places in line. A real service has no default for it.
secret: ${SNOWSHED_SECRET:-this-is-only-a-demo-and-no-secret}

# Apply the changes that PostgreSQL's outbox reports, such as an UPDATE typed in psql.
changes: {}

# The built-in customers are refused often, and their lines would push the shop's links out of your terminal.
access_log: {requests: none}

backends:
  # Nobody has told the gateway how much the database can take, so it finds out.
  db:
    timeout: 1s
    adaptive: {}
    queue: {size: 64, wait: 500ms}
    breaker: {min_requests: 10, window: 3s, open_for: 2s, slow: 250ms}

  # A parcel service that is always down, so there is always a breaker to open.
  carrier:
    rate: 20/s # what its contract allows
    timeout: 1s
    breaker: {min_requests: 3, open_for: 10s}

filters:
  # Ids that do not exist get their 404 without a query. Go code lists the ones that do.
  products: {capacity: 100000, false_positives: 0.01}

rooms:
  # The session is short so that you can soon wait in line again.
  sale: {rate: 10/s, session: 30s}

routes:
  - name: product
    match: GET /products/:id
    backend: db
    priority: high
    params: {id: "[1-9][0-9]{0,8}"}
    exists: {filter: products, param: id}
    limits:
      - {name: browsing, key: ip, rate: 50/s, burst: 100} # one name, one bucket, across routes
    cache:
      ttl: 10s
      negative_ttl: 2s
      stale_while_revalidate: 10s
      stale_if_error: 1h # when the database gives no answer, an old page beats none
      ignore_query: ["*"]
      public: true # the same for everyone, signed in or not
      tags: ["product:{id}"]

  - name: list
    match: GET /products
    backend: db
    limits:
      - {name: browsing, key: ip, rate: 50/s, burst: 100}
    cache:
      ttl: 10s
      stale_while_revalidate: 10s
      stale_if_error: 1h
      query: [page]
      public: true
      tags: [list] # and the handler adds a tag for each product on the page

  - name: search
    match: GET /search
    backend: db
    priority: low # the first to go when the database is short
    limits:
      - {name: searching, key: ip, rate: 30/m, burst: 5}
    cache: {ttl: 10s, stale_if_error: 1h, query: [q], public: true, tags: [search]}
    fallback: {content_type: application/json, body: "[]\n"}

  - name: reviews
    match: GET /products/:id/reviews
    backend: db
    params: {id: "[1-9][0-9]{0,8}"}
    exists: {filter: products, param: id}
    limits:
      - {name: browsing, key: ip, rate: 50/s, burst: 100}
    cache: {ttl: 10s, stale_if_error: 1h, ignore_query: ["*"], public: true, tags: ["reviews:{id}"]}

  - name: popular
    match: GET /popular
    backend: db
    limits:
      - {name: browsing, key: ip, rate: 50/s, burst: 100}
    cache: {ttl: 2s, stale_if_error: 1h, ignore_query: ["*"], public: true}

  - name: login
    match: POST /login
    limits:
      # Only wrong keys count, on every route that takes one. This applies before the key is looked up.
      - {name: wrong-keys, key: ip, rate: 10/m, count: [401], ban: 1m}

  - name: export
    match: GET /export
    backend: db
    slow: 500ms # twice the usual, for a route that first asks the database about its key
    priority: low
    limits:
      - {name: wrong-keys, key: ip, rate: 10/m, count: [401], ban: 1m}
      # An export reserves 100 rows, and pays for those it got. Staff are exempt from these two: see auth.go.
      - {name: rows, key: identity, quota: 2000/day, plans: {pro: 100000/day}, cost: 100, cost_from: "header:X-Rows", count: [2xx]}
      - {name: exports, key: identity, concurrency: 1, plans: {pro: 2}}

  - name: review
    match: POST /products/:id/reviews
    backend: db
    slow: 500ms
    params: {id: "[1-9][0-9]{0,8}"}
    exists: {filter: products, param: id}
    limits:
      - {name: wrong-keys, key: ip, rate: 10/m, count: [401], ban: 1m}
      - {name: reviewing, key: identity, rate: 10/m, plans: {pro: 100/s}}
    defer: # nobody needs its result, so it can wait for the database
      repeatable: true # the handler stores the Idempotency-Key with the review
      volatile: true # the embedded Redis keeps nothing on disk. A real service leaves this out.
      order_by: none
      max_body: 4KiB
    invalidates: ["reviews:{id}"]

  - name: checkout
    match: POST /products/:id/checkout
    backend: db
    slow: 500ms
    priority: critical
    params: {id: "[1-9][0-9]{0,8}"}
    limits:
      - {name: wrong-keys, key: ip, rate: 10/m, count: [401], ban: 1m}
      - {name: plan, key: identity, rate: 3/m, plans: {pro: 100/s}}
    idempotency: {ttl: 10m} # a retry with the same key buys nothing more; a sale is never deferred
    expires: ["product:{id}"] # only the stock moved, so the old page may still stand in

  - name: update
    match: PUT /products/:id
    backend: db
    slow: 500ms
    priority: critical
    params: {id: "[1-9][0-9]{0,8}"}
    limits:
      - {name: wrong-keys, key: ip, rate: 10/m, count: [401], ban: 1m}
    invalidates: ["product:{id}", search] # the old price is never served again

  - name: create
    match: POST /products
    backend: db
    slow: 500ms
    priority: critical
    limits:
      - {name: wrong-keys, key: ip, rate: 10/m, count: [401], ban: 1m}
    creates: {filter: products, from: location}
    invalidates: [list, search]

  - name: report
    match: GET /report
    backend: db
    priority: low
    concurrency: 1 # it holds a core for a second, so one at a time
    timeout: 3s
    slow: 2s

  - name: shipping
    match: GET /shipping # it needs no backend: the carrier's HTTP client is guarded

  # The storefront, for a browser.
  - name: front
    match: GET /
    backend: db
    limits:
      - {name: browsing, key: ip, rate: 50/s, burst: 100}
    cache: {ttl: 10s, stale_if_error: 1h, ignore_query: ["*"], public: true, tags: [list]}

  - name: store
    match: GET /store/:id
    backend: db
    params: {id: "[1-9][0-9]{0,8}"}
    exists: {filter: products, param: id}
    limits:
      - {name: browsing, key: ip, rate: 50/s, burst: 100}
    cache: {ttl: 10s, stale_if_error: 1h, ignore_query: ["*"], public: true, tags: ["product:{id}", "reviews:{id}"]}

  - name: review-form
    match: POST /store/:id
    backend: db
    params: {id: "[1-9][0-9]{0,8}"}
    exists: {filter: products, param: id}
    limits:
      - {name: guest-reviews, key: ip, rate: 10/m}
    defer: {anonymous: true, repeatable: true, volatile: true, order_by: none, max_body: 4KiB}
    invalidates: ["reviews:{id}"]

  - name: sale
    match: GET /sale
    backend: db
    priority: high
    room: sale
    cache: {ttl: 1s, stale_if_error: 1h, ignore_query: ["*"], public: true}

  - name: buy
    match: POST /sale
    backend: db
    priority: critical
    room: sale
    limits:
      - {name: buying, key: visitor, rate: 3/m} # for one pass, however often it is copied
    expires: ["product:7"]
