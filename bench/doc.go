// Package bench measures Snowshed beside its peers, in one run on one machine:
//
//	go test ./bench -bench . -timeout 20m
//
// It needs redis-server, and wrk for the HTTP part. Varnish and nginx take part
// if they are installed.
//
// The comparison of concurrency limiters needs PostgreSQL:
//
//	go test ./bench -run TestAdmission -admission
package bench
