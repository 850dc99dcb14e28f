package store

const columns = "id, name, cents, stock"

// These are all the statements that the shop's requests run. One that is added needs a case in memory.run.
const (
	selectAccount = `SELECT name, plan, staff FROM snowshed_accounts WHERE key_digest = $1`

	selectProduct  = `SELECT ` + columns + ` FROM snowshed_products WHERE id = $1`
	selectProducts = `SELECT ` + columns + ` FROM snowshed_products ORDER BY id LIMIT $1 OFFSET $2`
	searchProducts = `SELECT ` + columns + ` FROM snowshed_products WHERE strpos(lower(name), lower($1)) > 0 ORDER BY id LIMIT $2`
	sumStock       = `SELECT count(*), coalesce(sum(stock), 0) FROM snowshed_products`
	insertProduct  = `INSERT INTO snowshed_products (name, cents, stock) VALUES ($1, $2, $3) RETURNING ` + columns
	updateProduct  = `UPDATE snowshed_products SET name = $2, cents = $3 WHERE id = $1 RETURNING ` + columns
	sellProduct    = `UPDATE snowshed_products SET stock = stock - 1 WHERE id = $1 AND stock > 0 RETURNING ` + columns

	selectReviews     = `SELECT author, body FROM snowshed_reviews WHERE product_id = $1 ORDER BY id DESC LIMIT $2`
	selectReviewTexts = `SELECT body FROM snowshed_reviews`
	selectPopular     = `SELECT product_id, views FROM snowshed_views ORDER BY views DESC, product_id LIMIT $1`
)

// These writes take effect only if their id, $1, is new. The id is stored by the
// same statement, and so in the same transaction: either both are there or neither is.
const (
	insertReview = `
		WITH product AS (SELECT id FROM snowshed_products WHERE id = $2),
		fresh AS (INSERT INTO snowshed_applied_writes (id) SELECT $1 FROM product ON CONFLICT DO NOTHING RETURNING id),
		review AS (INSERT INTO snowshed_reviews (product_id, author, body) SELECT product.id, $3, $4 FROM product, fresh)
		SELECT id FROM product`

	// The rows are locked in one order, so that two shops cannot deadlock.
	addViews = `
		WITH fresh AS (INSERT INTO snowshed_applied_writes (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
		INSERT INTO snowshed_views (product_id, views) SELECT key::integer, value::bigint FROM json_each_text($2), fresh ORDER BY 1
		ON CONFLICT (product_id) DO UPDATE SET views = snowshed_views.views + excluded.views RETURNING product_id`
)
