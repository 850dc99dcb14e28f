package main

import (
	"cmp"
	"os"
)

type checkCommand struct {
	configFlag
	Connect bool `help:"Also try the commands that the gateway needs on the config's Redis, and say what is missing or badly set."`
}

func (c checkCommand) Run() error {
	cfg, err := load(c.Config)
	if err != nil {
		return err
	}
	var out report
	out.config(cfg)
	out.heading(c.Config + " is valid.")
	if lacking := located(c.Config, proxyNeeds(cfg)); lacking != nil {
		out.heading("Note: it suits the Go library as it is, but \"snowshed serve\" needs more:\n" + lacking.Error())
	} else {
		for _, warning := range proxyWarnings(cfg) {
			out.heading("Warning: " + warning)
		}
	}
	var unfit error
	if c.Connect {
		unfit = out.redis(cfg)
	}
	_, err = os.Stdout.WriteString(out.String())
	return cmp.Or(unfit, err)
}
