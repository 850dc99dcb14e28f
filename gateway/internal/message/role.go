package message

import (
	"regexp"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/internal/reqheader"
)

// A role is what a header's name says of the header's part in a write and its retries.
type role uint8

const (
	unknown    role = iota
	incidental      // it names nobody, and may change between tries: User-Agent, X-Attempt
	proof           // it is made anew for each try, from a credential: X-Signature, X-Csrf-Token
	credential      // X-Auth-Token
	tenant          // it says for whom the caller acts: X-Tenant, X-Org-Id
)

var (
	proofWords   = strings.Fields("signature hmac dpop csrf csrftoken xsrf requestverificationtoken captcha recaptcha turnstile otp idempotency")
	attemptWords = strings.Fields("retry retries attempt attempts timestamp time date nonce deadline timeout trace span correlation")
	tenantWords  = strings.Fields(`tenant tenantid org orgid organization organisation account workspace customer company team project
		shop store merchant realm client member owner principal subject login email uid`)
	// A name's last word says what it names, unless it is one of these.
	idWords = strings.Fields("id uuid name slug code number")

	// analytics matches the cookies that scripts, CDNs and load balancers set and change by themselves.
	analytics = regexp.MustCompile(`^(_ga|_gat|_gid|_gcl|_fbp|_fbc|_clck|_clsk|_uet[sv]id|_pk|_ttp|__utm[a-z]|__cf_bm|AWSALB[A-Z]*)(_|$)|` +
		`^(_dd_s|__hssc|__hstc|mp_\w+_mixpanel|ph_\w+_posthog|AMP_[0-9a-f]{10})$`)
)

func roleOf(name string) role {
	kind := reqheader.KindOf(name)
	if kind == reqheader.Common {
		return incidental
	}
	words := strings.FieldsFunc(strings.ToLower(name), func(c rune) bool { return c < 'a' || c > 'z' })
	hasAny := func(known []string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(known, word) })
	}
	named := ""
	for _, word := range words {
		if !slices.Contains(idWords, word) {
			named = word
		}
	}
	switch {
	case hasAny(proofWords):
		return proof
	case kind == reqheader.Credential:
		return credential
	case slices.Contains(tenantWords, named):
		return tenant
	case hasAny(attemptWords), named == "request", named == "requestid":
		return incidental
	}
	return unknown
}

func roleOfCookie(name string) role {
	switch {
	case reqheader.IsSessionCookie(name), roleOf(name) == credential:
		return credential
	case analytics.MatchString(name):
		return incidental
	case strings.EqualFold(name, "XSRF-TOKEN"): // for scripts, and often new on each page. A page repeats other CSRF cookies in its forms.
		return proof
	}
	return unknown
}
