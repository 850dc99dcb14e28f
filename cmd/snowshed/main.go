// Snowshed puts rate limits, a queue, a breaker and a response cache in front
// of any HTTP service.
//
//	snowshed check --config gateway.yaml
//	snowshed serve --config gateway.yaml
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	_ "time/tzdata" // for quotas, on a machine with no time zones

	"github.com/alecthomas/kong"

	"github.com/snowshed/snowshed/internal/yamlconfig"
)

type commands struct {
	Serve   serveCommand   `cmd:"" help:"Run the gateway as a reverse proxy. SIGHUP reloads the config, and SIGTERM drains and stops."`
	Check   checkCommand   `cmd:"" help:"Check a config and print each route's effective policy. Without --connect it connects to nothing."`
	Version versionCommand `cmd:"" help:"Print the version."`

	VersionFlag kong.VersionFlag `name:"version" help:"Print the version."`
}

type configFlag struct {
	Config string `short:"c" required:"" placeholder:"FILE" help:"The YAML config."`
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Println(version())
	return err
}

func version() string {
	module := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return fmt.Sprintf("snowshed %s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func main() {
	cli := kong.Parse(&commands{},
		kong.Name("snowshed"),
		kong.Description("Rate limits, a queue, a breaker and a response cache in front of an HTTP service."),
		kong.Vars{"version": version()},
		kong.ShortUsageOnError())
	err := cli.Run()
	if problems, ok := errors.AsType[yamlconfig.Problems](err); ok {
		// With nothing before FILE:LINE, editors can jump to each.
		fmt.Fprintln(os.Stderr, problems)
		os.Exit(1)
	}
	cli.FatalIfErrorf(err)
}
