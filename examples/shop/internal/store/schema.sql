CREATE TABLE IF NOT EXISTS snowshed_products (
  id integer PRIMARY KEY,
  name text NOT NULL,
  cents integer NOT NULL,
  stock integer NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS snowshed_accounts (
  key_digest text PRIMARY KEY,
  name text NOT NULL,
  plan text NOT NULL,
  staff boolean NOT NULL
);
CREATE TABLE IF NOT EXISTS snowshed_reviews (
  id integer PRIMARY KEY,
  product_id integer NOT NULL,
  author text NOT NULL,
  body text NOT NULL
);

CREATE TABLE IF NOT EXISTS snowshed_views (
  product_id integer PRIMARY KEY,
  views bigint NOT NULL
);

-- The writes that must not have an effect a second time.
CREATE TABLE IF NOT EXISTS snowshed_applied_writes (
  id text PRIMARY KEY
);
