package reqheader

import (
	"net/http"
	"strings"
	"testing"
)

func TestKindOf(t *testing.T) {
	for want, names := range map[Kind]string{
		Credential: `Authorization X-Api-Key Api-Key Apikey X-Auth-Token X-Auth-Request-Email X-Forwarded-User Remote-User X_api_key
			Cf-Access-Jwt-Assertion X-Amzn-Oidc-Identity X-Hub-Signature-256 X-Session-Id X-Forwarded-Client-Cert Private-Token`,
		Common: `User-Agent Idempotency-Key Sec-Fetch-User Sec-Ch-Ua-Arch X-B3-Traceid Cf-Ray Postman-Token Cookie`,
		Other:  `X-Tenant X-Forwarded-Email X-Monkey X-Author Hx-Request X-Requested-With`,
	} {
		for name := range strings.FieldsSeq(names) {
			if got := KindOf(name); got != want {
				t.Errorf("%s is of kind %d, want %d", name, got, want)
			}
		}
	}
}

func TestCommonNamesAreCanonical(t *testing.T) {
	for name := range CommonNames() {
		if name != http.CanonicalHeaderKey(name) {
			t.Errorf("no request has a header spelt %s", name)
		}
	}
}

func TestIsSessionCookie(t *testing.T) {
	for name, want := range map[string]bool{
		"session": true, "PHPSESSID": true, "connect.sid": true, "_shop_session": true, "access_token": true,
		"currency": false, "lang": false, "csrf_token": false, "XSRF-TOKEN": false, "sidebar": false,
	} {
		if IsSessionCookie(name) != want {
			t.Errorf("IsSessionCookie(%q) is not %t", name, want)
		}
	}
}
