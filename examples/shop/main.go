// Shop is a product catalogue on Echo, behind the gateway, with a dashboard
// from which Redis and the database can be broken. It needs nothing but Go.
//
// To see how the gateway is used, read gateway.yaml, shop.go, auth.go and views.go.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
)

type options struct {
	listen      string
	redisURL    string
	postgresURL string
	traffic     bool
	products    int
}

func main() {
	opts := options{products: 1000}
	flag.StringVar(&opts.listen, "listen", "127.0.0.1:8080", "`address` of the shop and its dashboard")
	flag.StringVar(&opts.redisURL, "redis", "", "`URL` of a real Redis, such as redis://127.0.0.1:6379 (default: an embedded one)")
	flag.StringVar(&opts.postgresURL, "postgres", "", "`URL` of a PostgreSQL database, such as postgres://user@127.0.0.1/shop (default: one in memory)")
	flag.BoolVar(&opts.traffic, "traffic", true, "send built-in traffic; -traffic=false turns it off")
	avalanche := flag.Bool("avalanche", false, "lose Redis and the database under load, with and without the gateway, and print a table")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "shop: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	// The embedded Redis builds a Lua interpreter for each script, so on a heap
	// this small the collector would otherwise take most of the CPU.
	debug.SetGCPercent(600)
	logging.Disable() // go-redis would print each failed dial; the gateway logs an outage once
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends it at once

	var err error
	if *avalanche {
		err = showAvalanche(ctx, opts, os.Stdout)
	} else {
		err = runDemo(ctx, opts, os.Stdout, slog.Default())
	}
	if err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "shop:", err)
		os.Exit(1)
	}
}
