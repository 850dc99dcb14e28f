package store

import (
	"context"
	"database/sql/driver"
	"fmt"
)

// modelled puts the Model inside the driver, where a guard takes it for the database.
type modelled struct {
	model  *Model
	driver driver.Driver
	source string
}

func (m modelled) Driver() driver.Driver { return m.driver }

func (m modelled) Connect(context.Context) (driver.Conn, error) {
	conn, err := m.driver.Open(m.source)
	if err != nil {
		return nil, err
	}
	inner, ok := conn.(queryConn)
	if !ok {
		_ = conn.Close()
		return nil, fmt.Errorf("a %T cannot be modelled", conn)
	}
	return modelledConn{inner, m.model}, nil
}

// queryConn is as much of a connection as the shop's requests use.
type queryConn interface {
	driver.Conn
	driver.QueryerContext
	driver.SessionResetter
}

type modelledConn struct {
	queryConn
	model *Model
}

func (c modelledConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.model.work(ctx); err != nil {
		return nil, err
	}
	return c.queryConn.QueryContext(ctx, query, args)
}
