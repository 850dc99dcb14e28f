#!/bin/sh
# Shows that the committed HEAD works from outside the checkout: go install
# builds the binary, and a new module imports the library, pgxguard and oteltrace. All fetch the
# modules from a local git URL, so it need not be published.
set -eu

root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
module=$(sed -n 's/^module //p' "$root/go.mod")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git init -q --bare -b main "$work/origin.git"
git -C "$work/origin.git" config receive.shallowUpdate true
git -C "$root" push -q --no-verify "$work/origin.git" HEAD:refs/heads/main
commit=$(git -C "$work/origin.git" rev-parse main)

export GIT_CONFIG_GLOBAL="$work/gitconfig" GOPRIVATE="$module" GOBIN="$work/bin" GOWORK=off
git config --global "url.file://$work/origin.git.insteadOf" "https://$module"
git config --global protocol.file.allow always
cd "$work"

echo "== go install $module/cmd/snowshed"
go install "$module/cmd/snowshed@$commit"
bin/snowshed version
git -C origin.git show main:gateway.example.yaml >gateway.yaml
bin/snowshed check --config gateway.yaml >policy.txt
tail -n 1 policy.txt

echo "== a new module that imports $module/gateway"
mkdir app
cd app
cat >main.go <<GO
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"$module/gateway"
)

func main() {
	cfg, err := gateway.ParseConfig([]byte("routes: [{match: /*, limits: [{rate: 1/h}]}]"))
	if err != nil {
		log.Fatal(err)
	}
	gw, err := gateway.New(nil, cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer gw.Shutdown(context.Background())
	handler := gw.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Print(w.Code, " ")
	}
}
GO
go mod init example.com/app
go get "$module/gateway@$commit"
statuses=$(go run .)
echo "two requests at 1/h: $statuses"
test "$statuses" = "200 429 "
if grep -q -e jackc/pgx -e go.opentelemetry.io/otel/sdk go.mod; then
	echo "the library brings in pgx or OpenTelemetry"
	exit 1
fi

# A replace directive has no effect here, so the version that each module requires must be real and new enough.
for use in pgxguard.Configure oteltrace.Annotate; do
	package=${use%.*}
	echo "== a new module that imports $module/gateway/$package"
	mkdir "../$package"
	cd "../$package"
	cat >main.go <<GO
package main

import "$module/gateway/$package"

func main() { _ = $use }
GO
	go mod init "example.com/$package"
	go get "$module/gateway/$package@$commit"
	go run .
done
echo "ok"
