package admit

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// kindOfDriverError knows the errors of the usual clients. It goes by their
// methods and texts, so that no program is built with a driver that it does not use.
// Texts are matched at their start, since a user's input may follow.
//
//nolint:errorlint // kindOf walks the chain
func kindOfDriverError(err error) errorKind {
	text := err.Error()
	switch err := err.(type) {
	case interface{ SQLState() string }: // pgx, lib/pq
		return troubleIf(postgresTrouble(err.SQLState(), text))
	case interface{ SQLErrorClass() uint8 }: // go-mssqldb
		const firstResourceError = 17
		return troubleIf(err.SQLErrorClass() >= firstResourceError)
	case interface{ RedisError() }: // go-redis
		if text == "redis: nil" {
			return notFound
		}
		return troubleIf(hasAnyPrefix(text, redisTrouble))
	case interface{ HTTPStatusCode() int }: // the AWS SDK
		if status := err.HTTPStatusCode(); status >= clientError {
			return troubleIf(status >= serverError)
		}
	}
	if match := mysqlError.FindStringSubmatch(text); match != nil {
		number, _ := strconv.Atoi(match[1]) // it is a few digits
		return troubleIf(slices.Contains(mysqlTrouble, number))
	}
	for _, known := range knownTexts {
		if hasAnyPrefix(text, known.prefixes) {
			return known.kind
		}
	}
	return unknownError
}

func troubleIf(trouble bool) errorKind {
	if trouble {
		return serverTrouble
	}
	return rejected
}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func postgresTrouble(state, text string) bool {
	const queryCanceled = "57014"
	if state == queryCanceled && strings.Contains(text, "COPY") {
		return false // the client's source of rows failed
	}
	return hasAnyPrefix(state, postgresTroubleStates)
}

var postgresTroubleStates = []string{
	"08",       // connection exception
	"28", "3D", // no login, no such database
	"53",             // out of memory, disk or connections
	"57",             // statement timeout, shutdown, start
	"58",             // I/O error
	"XX001", "XX002", // corruption. Extensions raise XX000 for bad input.
}

// mysqlError matches those of go-sql-driver/mysql, as in "Error 1062 (23000): Duplicate entry".
var mysqlError = regexp.MustCompile(`^Error (\d{4,5})(?: \(\w{5}\))?: `)

var mysqlTrouble = []int{
	1021, 1030, 1037, 1041, 1114, 1135, // out of disk, memory or threads
	1040, 1203, 1226, // too many connections
	1042, 1043, 1045, 1049, 1129, 1130, // no login, no such database
	1047, 1053, 1927, // not ready, shutting down, connection killed
	1152, 1154, 1156, 1158, 1159, 1160, 1161, // network errors
	1317, 1969, 3024, // the statement was interrupted, or timed out
	2002, 2003, 2006, 2013, 9001, 9002, // a proxy has lost the server
}

var redisTrouble = []string{
	"LOADING ", "BUSY ", "OOM ", "MISCONF ", "CLUSTERDOWN ", "MASTERDOWN ", "NOREPLICAS ", "TRYAGAIN ",
	"NOAUTH ", "WRONGPASS ", "ERR max number of clients",
}

const grpcCode = "rpc error: code = "

// knownTexts are the errors that have no code to go by. The drivers of SQLite all pass on its own messages.
var knownTexts = []struct {
	kind     errorKind
	prefixes []string
}{
	{serverTrouble, []string{
		"failed to connect to ", "conn closed", // pgx
		"invalid connection", "malformed packet", // MySQL
		"disk I/O error", "database or disk is full", "database disk image is malformed", // SQLite
		"unable to open database file", "file is not a database", "out of memory",
	}},
	{notFound, []string{"record not found", "mongo: no documents in result", grpcCode + "NotFound"}},
	{rejected, []string{
		"commit unexpectedly resulted in rollback", "pq: could not complete operation in a failed transaction",
		"constraint failed", "UNIQUE constraint failed", "NOT NULL constraint failed", "CHECK constraint failed", // SQLite
		"FOREIGN KEY constraint failed", "datatype mismatch", "SQL logic error",
		grpcCode + "InvalidArgument", grpcCode + "AlreadyExists", grpcCode + "PermissionDenied", grpcCode + "Unauthenticated",
		grpcCode + "FailedPrecondition", grpcCode + "Aborted", grpcCode + "OutOfRange",
	}},
	{callersError, []string{
		"sql: Scan error", "sql: converting argument", "sql: expected ",
		"failed to encode args", "unable to encode ", "can't scan into dest", // pgx
		"net/http: invalid ", "unsupported protocol scheme", "http: no Host in request URL", "http: ContentLength=",
	}},
}
