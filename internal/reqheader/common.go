package reqheader

import (
	"iter"
	"maps"
	"strings"
)

// CommonNames yields the Common headers that are known by their whole name.
func CommonNames() iter.Seq[string] { return maps.Keys(common) }

// Vendors are listed name by name, since they also pass on users under their
// prefixes: Cf-Access-Jwt-Assertion and X-Amzn-Oidc-Identity are credentials.
var common = setOf(
	// HTTP itself
	`Accept Accept-Charset Accept-Encoding Accept-Language Alt-Used Cache-Control Connection Content-Digest Content-Encoding
	Content-Length Content-Md5 Content-Type Cookie Date Early-Data Expect Host Http2-Settings Idempotency-Key If-Match
	If-Modified-Since If-None-Match If-Range If-Unmodified-Since Keep-Alive Max-Forwards Origin Pragma Prefer Priority
	Proxy-Connection Range Referer Te Trailer Transfer-Encoding Upgrade User-Agent Via X-Idempotency-Key`,
	// Browsers and crawlers
	`Access-Control-Request-Headers Access-Control-Request-Method Available-Dictionary Device-Memory Dictionary-Id Dnt Downlink
	Dpr From Purpose Rtt Save-Data Sec-Browsing-Topics Sec-Ch-Ua Sec-Ch-Ua-Mobile Sec-Ch-Ua-Platform Sec-Fetch-Dest
	Sec-Fetch-Mode Sec-Fetch-Site Sec-Fetch-User Sec-Gpc Sec-Purpose Sec-Speculation-Tags Sec-Websocket-Key Upgrade-Insecure-Requests
	Viewport-Width Width X-Client-Data X-Moz X-Purpose`,
	"Ect", //nolint:misspell // the effective connection type
	// HTTP clients and their retries
	`Amz-Sdk-Invocation-Id Amz-Sdk-Request Postman-Token Retry-Attempt X-Goog-Api-Client X-Retry-Attempt X-Retry-Count
	X-User-Agent`,
	// Proxies and load balancers
	`Client-Ip Forwarded Front-End-Https True-Client-Ip X-Appgw-Trace-Id X-Arr-Log-Id X-Arr-Ssl X-Client-Ip X-Client-Port
	X-Cluster-Client-Ip X-Envoy-Attempt-Count X-Envoy-Decorator-Operation X-Envoy-Expected-Rq-Timeout-Ms X-Envoy-External-Address
	X-Envoy-Internal X-Envoy-Peer-Metadata X-Envoy-Peer-Metadata-Id X-Forwarded-By X-Forwarded-For X-Forwarded-Port X-Forwarded-Proto
	X-Forwarded-Scheme X-Forwarded-Server X-Forwarded-Ssl X-Kong-Request-Id X-Original-Forwarded-For X-Queue-Start X-Real-Ip
	X-Request-Start X-Scheme X-Varnish Connect-Time Total-Route-Time`,
	// CDNs and hosting platforms
	`Akamai-Grn Akamai-Origin-Hop Cdn-Loop Cf-Connecting-Ip Cf-Connecting-Ipv6 Cf-Ew-Via Cf-Ipcity Cf-Ipcontinent Cf-Ipcountry
	Cf-Iplatitude Cf-Iplongitude Cf-Metro-Code Cf-Postal-Code Cf-Pseudo-Ipv4 Cf-Ray Cf-Region Cf-Region-Code Cf-Request-Id
	Cf-Timezone Cf-Visitor Cf-Warp-Tag-Id Cloudfront-Forwarded-Proto Do-Connecting-Ip Fastly-Client Fastly-Client-Ip Fastly-Ff
	Fastly-Orig-Accept-Encoding Fastly-Ssl Fly-Client-Ip Fly-Forwarded-Port Fly-Forwarded-Proto Fly-Forwarded-Ssl Fly-Region
	Fly-Request-Id Fly-Traceparent Fly-Tracestate Rndr-Id Surrogate-Capability X-Akamai-Config-Log-Detail X-Akamai-Edgescape
	X-Amz-Cf-Id X-Azure-Clientip X-Azure-Fdid X-Azure-Ja4-Fingerprint X-Azure-Ref X-Azure-Requestchain X-Azure-Requestchainv2
	X-Azure-Socketip X-Fd-Healthprobe X-Nf-Client-Connection-Ip X-Nf-Request-Id X-Timer X-Vercel-Forwarded-For X-Vercel-Id`,
	// Tracing
	`B3 Baggage Correlation-Context Correlation-Id Elastic-Apm-Traceparent Grpc-Trace-Bin Newrelic Request-Context Request-Id
	Sentry-Trace Sw8 Sw8-Correlation Sw8-X Traceparent Tracestate Uber-Trace-Id X-Amzn-Trace-Id X-Cloud-Trace-Context
	X-Correlation-Id X-Dynatrace X-Honeycomb-Trace X-Newrelic-Id X-Newrelic-Transaction X-Ot-Span-Context X-Request-Id
	X-Span-Id X-Trace-Id`,
)

var commonPrefixes = []string{
	"Sec-Ch-", "Sec-Fetch-", "X-Browser-", "X-Stainless-",
	"Cloudfront-Is-", "Cloudfront-Viewer-", "X-Vercel-Ip-",
	"X-B3-", "X-Datadog-", "X-Instana-", "Ot-Tracer-",
}

func setOf(lists ...string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(strings.Join(lists, " ")) {
		set[name] = true
	}
	return set
}
