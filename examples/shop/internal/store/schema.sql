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
