package gateway

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway/internal/resolve"
	"github.com/snowshed/snowshed/gateway/internal/respond"
	"github.com/snowshed/snowshed/internal/pages"
)

// Busy sets the message of the 503.
type Busy struct {
	// Message is plain text. Unless Pages names languages, all pages are then in Chinese
	// if it is, and else in English. Default "System busy, please try again shortly."
	Message string `yaml:"message"`
}

// Pages changes what visitors see when the gateway answers by itself.
type Pages struct {
	// Languages are those among which Accept-Language chooses. The first is for
	// everybody else. Default: en, zh and those of Texts.
	Languages []string `yaml:"languages"`
	// Texts replace the built-in ones, by language and then by name. A language other than en and zh needs them all.
	Texts map[string]map[string]string `yaml:"texts" show:"size"`
	// Template is the HTML of every page, in the syntax of html/template. Default: the built-in one.
	Template string `yaml:"template" show:"size"`
}

func (r *resolver) pages(p Pages, busyMessage string) Pages {
	_, err := pages.New(pages.Config(p), busyMessage)
	if m, ok := errors.AsType[*pages.Mistake](err); ok {
		r.Fail(resolve.Field("pages."+strings.Join(m.Path, ".")), "%s", m.Problem)
	}
	p.Languages, p.Texts = slices.Clone(p.Languages), maps.Clone(p.Texts)
	for name, texts := range p.Texts {
		p.Texts[name] = maps.Clone(texts)
	}
	return p
}

func (c *Config) compilePages() *respond.Pages {
	set, _ := pages.New(pages.Config(c.Pages), c.Busy.Message) // the resolver has checked it
	compiled := &respond.Pages{Set: set, CORS: (*respond.CORS)(c.CORS)}
	if render := c.Render; render != nil {
		compiled.Render = func(w http.ResponseWriter, r *http.Request, p pages.Page, message string) {
			render(w, r, Refusal{Status: p.StatusCode(), Message: message, Reason: Reason(p.Reason), RetryAfter: p.RetryAfter})
		}
	}
	return compiled
}
