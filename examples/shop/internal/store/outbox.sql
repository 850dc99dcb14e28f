-- Each change to a product leaves the fields of a stream entry here, in the
-- same transaction, whoever makes it.
CREATE TABLE IF NOT EXISTS snowshed_outbox (
  id bigserial PRIMARY KEY,
  field text NOT NULL,
  value text NOT NULL
);

CREATE OR REPLACE FUNCTION snowshed_report_product() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF (NEW.id, NEW.name, NEW.cents) = (OLD.id, OLD.name, OLD.cents) THEN
    -- Only the stock moved, so the old page may still stand in for the database.
    INSERT INTO snowshed_outbox (field, value) VALUES ('expire', 'product:' || NEW.id);
    RETURN NULL;
  END IF;
  INSERT INTO snowshed_outbox (field, value) VALUES ('tag', 'search');
  IF TG_OP <> 'INSERT' THEN
    INSERT INTO snowshed_outbox (field, value) VALUES ('tag', 'product:' || OLD.id);
  END IF;
  IF NEW.id IS DISTINCT FROM OLD.id THEN
    INSERT INTO snowshed_outbox (field, value) VALUES ('tag', 'list');
    IF TG_OP <> 'DELETE' THEN
      INSERT INTO snowshed_outbox (field, value)
      VALUES ('created:products', NEW.id::text), ('tag', 'product:' || NEW.id);
    END IF;
  END IF;
  RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER snowshed_report AFTER INSERT OR UPDATE OR DELETE ON snowshed_products
FOR EACH ROW EXECUTE FUNCTION snowshed_report_product();
