package pages

import (
	"bytes"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/text/language"
)

// Config has the fields of gateway.Pages.
type Config struct {
	Languages []string
	Texts     map[string]map[string]string
	Template  string
}

// A Mistake is in the Config's field with that path, such as "texts", "de".
type Mistake struct {
	Path    []string
	Problem string
}

func (m *Mistake) Error() string { return strings.Join(m.Path, ".") + ": " + m.Problem }

func mistake(problem string, path ...string) error { return &Mistake{path, problem} }

// A Set is the pages of one Config. It is safe for concurrent use.
type Set struct {
	locales  []*locale // the first is for a visitor who reads none of them
	matcher  language.Matcher
	template *template.Template

	matched  memo[string, *locale] // by Accept-Language
	rendered memo[shown, []byte]
}

type locale struct {
	header   []string // its tag, as Content-Language
	english  bool
	texts    map[string]string
	problems map[Kind][]byte // see problemStart
}

// Default returns the built-in pages, which are prepared only once.
var Default = sync.OnceValue(func() *Set {
	s, _ := newSet(Config{}, "")
	return s
})

// New returns the pages of cfg, or a *Mistake. A busyMessage other than the
// default is the first language's text for Busy. Its author has one language in
// mind, so the other built-in one is then offered only if cfg names it.
func New(cfg Config, busyMessage string) (*Set, error) {
	if busyMessage == DefaultBusyMessage {
		busyMessage = ""
	}
	if busyMessage == "" && len(cfg.Languages)+len(cfg.Texts)+len(cfg.Template) == 0 {
		return Default(), nil
	}
	return newSet(cfg, busyMessage)
}

func newSet(cfg Config, busyMessage string) (*Set, error) {
	own := map[language.Tag]string{} // how Texts spells each of its languages
	names := usualLanguages(busyMessage)
	for _, name := range slices.Sorted(maps.Keys(cfg.Texts)) {
		tag, err := parseLanguage(name, "texts", name)
		if err != nil {
			return nil, err
		}
		if _, twice := own[tag]; twice {
			return nil, mistake("is the same language as "+own[tag], "texts", name)
		}
		own[tag], names = name, append(names, name)
	}
	if len(cfg.Languages) > 0 {
		names = cfg.Languages
	}

	s := &Set{template: builtIn}
	var tags []language.Tag
	for _, name := range names {
		tag, err := parseLanguage(name, "languages")
		if err != nil {
			return nil, err
		}
		if slices.Contains(tags, tag) {
			continue
		}
		l, err := newLocale(tag, own[tag], cfg.Texts[own[tag]], busyMessage)
		if err != nil {
			return nil, err
		}
		tags, s.locales, busyMessage = append(tags, tag), append(s.locales, l), ""
		delete(own, tag)
	}
	if unused := slices.Sorted(maps.Values(own)); len(unused) > 0 {
		return nil, mistake("would never be shown; add it to languages", "texts", unused[0])
	}
	s.matcher = language.NewMatcher(tags)
	if err := s.useTemplate(cfg.Template); err != nil {
		return nil, mistake(err.Error(), "template")
	}
	return s, nil
}

func usualLanguages(busyMessage string) []string {
	has := func(scripts ...*unicode.RangeTable) bool {
		return strings.ContainsFunc(busyMessage, func(c rune) bool { return unicode.In(c, scripts...) })
	}
	switch {
	case busyMessage == "":
		return []string{"en", "zh"}
	case has(unicode.Han) && !has(unicode.Hiragana, unicode.Katakana, unicode.Hangul):
		return []string{"zh"}
	}
	return []string{"en"}
}

func parseLanguage(name string, path ...string) (language.Tag, error) {
	tag, err := language.Parse(strings.TrimSpace(name))
	if err != nil || tag.IsRoot() {
		return tag, mistake(fmt.Sprintf("%.40q is not a language's code; write one such as en, zh or pt-BR", name), path...)
	}
	return tag, nil
}

// newLocale lays an operator's texts over the built-in ones. A language must
// have them all, since a page in two languages serves the readers of neither.
func newLocale(tag language.Tag, name string, own map[string]string, busyMessage string) (*locale, error) {
	base, _ := tag.Base()
	l := &locale{header: []string{tag.String()}, english: base.String() == "en", texts: map[string]string{}, problems: map[Kind][]byte{}}
	maps.Copy(l.texts, builtInTexts[base.String()])
	if busyMessage != "" {
		l.texts[string(Busy)] = busyMessage
	}
	english := builtInTexts["en"]
	keys := slices.Sorted(maps.Keys(english))
	for _, written := range slices.Sorted(maps.Keys(own)) {
		key, text := strings.ToLower(strings.TrimSpace(written)), strings.TrimSpace(own[written])
		switch {
		case english[key] == "":
			return nil, mistake("is not the name of a text; they are "+strings.Join(keys, ", "), "texts", name, written)
		case text == "":
			return nil, mistake("is empty", "texts", name, written)
		case strings.Contains(english[key], number) && !strings.Contains(text, number):
			return nil, mistake(fmt.Sprintf("needs %s where the number goes, as in %q", number, english[key]), "texts", name, written)
		}
		l.texts[key] = text
	}
	switch missing := slices.DeleteFunc(keys, func(key string) bool { return l.texts[key] != "" }); {
	case len(missing) > 0 && name == "":
		return nil, mistake(fmt.Sprintf("%s is not built in, as en and zh are; give its texts under texts.%[1]s", tag), "languages")
	case len(missing) > 0:
		return nil, mistake("is not built in, so it needs every text; it lacks "+strings.Join(missing, ", "), "texts", name)
	}
	for kind, status := range statuses {
		l.problems[kind] = problemStart(kind, status, l.texts[string(kind)])
	}
	return l, nil
}

// useTemplate tries text on every kind of page, bare and full, since most of a template's mistakes show only when it runs.
func (s *Set) useTemplate(text string) (err error) {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	if !strings.Contains(text, "<") {
		return errors.New("holds no HTML; give the template itself, not the name of a file")
	}
	s.template, err = template.New("page").Parse(text)
	if err != nil {
		return err
	}
	for _, l := range s.locales {
		for _, kind := range slices.Sorted(maps.Keys(statuses)) {
			bare := shown{lang: l, kind: kind, status: statuses[kind]}
			full := bare
			full.wait, full.retry, full.note, full.returns, full.backTo = time.Hour, time.Hour, "returns", true, "/"
			for _, page := range []shown{bare, full} {
				var out bytes.Buffer
				if err := s.template.Execute(&out, page.view()); err != nil {
					return err
				}
				if len(bytes.TrimSpace(out.Bytes())) == 0 {
					return fmt.Errorf("gives an empty page for %q", kind)
				}
			}
		}
	}
	return nil
}

// Browsers send few different values of Accept-Language, and short ones.
const maxMatched, maxAcceptLanguage = 1024, 200

func (s *Set) languageOf(r *http.Request) *locale {
	values := r.Header["Accept-Language"]
	if len(values) == 0 || len(s.locales) == 1 {
		return s.locales[0]
	}
	accept := values[0]
	if len(accept) > maxAcceptLanguage { // the first are the preferred ones
		accept = strings.Clone(accept[:max(0, strings.LastIndexByte(accept[:maxAcceptLanguage], ','))])
	}
	if l, ok := s.matched.load(accept); ok {
		return l
	}
	wanted, _, _ := language.ParseAcceptLanguage(accept) // a malformed one wants nothing
	_, i, confidence := s.matcher.Match(wanted...)
	if confidence == language.No {
		i = 0
	}
	s.matched.store(accept, s.locales[i], maxMemoBytes/maxMatched)
	return s.locales[i]
}
