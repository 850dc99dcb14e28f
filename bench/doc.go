// Package bench measures Snowshed beside its peers, in one run on one machine:
//
//	go test ./bench -bench . -benchtime 1x
//
// It needs redis-server, and wrk for the HTTP part. Varnish and nginx take part
// if they are installed.
package bench
