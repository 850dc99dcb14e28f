package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/snowshed/snowshed/gateway"
	clientname "github.com/snowshed/snowshed/gateway/internal/client"
	"github.com/snowshed/snowshed/gateway/internal/identify"
	"github.com/snowshed/snowshed/internal/httpcache"
	"github.com/snowshed/snowshed/internal/httpx"
	"github.com/snowshed/snowshed/internal/redisio"
	"github.com/snowshed/snowshed/limiter"
)

type usageView struct {
	Limit         int   `json:"limit"`
	Used          int   `json:"used"`
	Remaining     int   `json:"remaining"`
	ResetSeconds  int64 `json:"reset_seconds"`
	BannedSeconds int64 `json:"banned_seconds"`
	// FleetWide is false if Redis is away, and the figures are this instance's own.
	FleetWide bool `json:"fleet_wide"`
}

// usageQuery reads which limit and key are meant, and returns a context with
// the plan or the allowance that the application would have given the client.
func usageQuery(r *http.Request) (ctx context.Context, limit, key string, err error) {
	query := r.URL.Query()
	if limit, key = query.Get("limit"), query.Get("key"); limit == "" || !query.Has("key") {
		return nil, "", "", errors.New("name the limit and the client in the query, as ?limit=plan&key=acme")
	}
	if key, err = keyInName(key); err != nil {
		return nil, "", "", err
	}
	who := gateway.Identity{Plan: query.Get("plan")}
	var own gateway.Allowance
	if err := errors.Join(own.Rate.UnmarshalText([]byte(query.Get("rate"))), own.Quota.UnmarshalText([]byte(query.Get("quota")))); err != nil {
		return nil, "", "", err
	}
	if own != (gateway.Allowance{}) {
		who.Limits = &map[string]gateway.Allowance{limit: own}
	}
	return gateway.WithIdentity(r.Context(), who), limit, key, nil
}

// keyInName lets an operator give a client as the lists name it.
func keyInName(text string) (string, error) {
	switch kind, key, _ := strings.Cut(text, ":"); {
	case key == "":
	case kind == "ip", kind == "identity":
		return key, nil
	case kind == "key" && key[0] == '#':
		return "", errors.New("key: a digest does not give the key away; use the value that the client sends, or lift its ban at api/bans")
	}
	return text, nil
}

func (h *Handler) usage(r *http.Request) (usageView, error) {
	ctx, limit, key, err := usageQuery(r)
	if err != nil {
		return usageView{}, err
	}
	u, err := h.gateway.Usage(ctx, limit, key)
	return usageView{
		Limit: u.Limit, Used: u.Used, Remaining: u.Remaining, FleetWide: u.Shared || h.gateway.Link() == nil,
		ResetSeconds: httpx.WholeSeconds(u.Reset), BannedSeconds: httpx.WholeSeconds(u.Banned),
	}, err
}

func (h *Handler) resetUsage(r *http.Request) (applied, error) {
	ctx, limit, key, err := usageQuery(r)
	if err != nil {
		return applied{}, err
	}
	if err = h.gateway.ResetUsage(ctx, limit, key); errors.Is(err, redisio.ErrUnavailable) {
		return applied{}, problemf(http.StatusServiceUnavailable, "a reset needs Redis; try again when it is back, or lift a ban at api/bans: %v", err)
	}
	return appliedTo(true, err)
}

const maxBansListed = 1000

type bansView struct {
	Bans  []gateway.Ban `json:"bans"`
	Total int           `json:"total"`
}

func (h *Handler) listBans(*http.Request) (bansView, error) {
	bans, total := h.gateway.Bans(maxBansListed)
	return bansView{Bans: orEmpty(bans), Total: total}, nil
}

func (h *Handler) liftBan(r *http.Request) (applied, error) {
	name, err := clientInQuery(r)
	if err != nil {
		return applied{}, err
	}
	limit := r.URL.Query().Get("limit")
	fleetWide, err := h.gateway.LiftBan(r.Context(), limit, name)
	if errors.Is(err, limiter.ErrNoBan) {
		return applied{}, problemf(http.StatusNotFound, "the limit %q has not banned %s; api/bans lists the bans", limit, name)
	}
	return appliedTo(fleetWide, err)
}

func (h *Handler) listBlocks(*http.Request) ([]gateway.Block, error) {
	return orEmpty(h.gateway.Blocks()), nil
}

type blockRequest struct {
	Client string `json:"client"`
	For    string `json:"for"`
}

func (h *Handler) block(r *http.Request, asked blockRequest) (applied, error) {
	lasting, err := parseFor(asked.For)
	if err != nil {
		return applied{}, err
	}
	result, err := appliedTo(h.gateway.Block(r.Context(), asked.Client, lasting))
	caveat := h.caveat(r.Context(), gateway.Control{})
	switch kind, rest, _ := clientname.ParseName(asked.Client); {
	case kind == clientname.KindKey:
		result.Message += " It is listed as key:" + rest + ", and holds where that value is sent as a credential or as a limit’s key."
	case kind == clientname.KindIdentity && !h.knowsUser(r.Context(), rest):
		caveat = sentences(fmt.Sprintf("The user %q is neither remembered here nor a top client, so the id may be wrong.", rest), caveat)
	}
	return result.but(caveat), err
}

// clientInQuery returns the client's name as the lists have it.
func clientInQuery(r *http.Request) (string, error) {
	text := r.URL.Query().Get("client")
	if text == "key:" {
		return "", errors.New(`client: it ends at "key:"; in a URL, write "#" as %23`)
	}
	kind, key, err := clientname.ParseName(text)
	return kind + ":" + key, err
}

// unblock also sends what this instance finds needless, since it may not have heard of the block yet.
func (h *Handler) unblock(r *http.Request) (applied, error) {
	name, err := clientInQuery(r)
	if err != nil {
		return applied{}, err
	}
	var caveat string
	if !slices.ContainsFunc(h.gateway.Blocks(), func(b gateway.Block) bool { return b.Client == name }) {
		caveat = "This instance knew of no block of " + name + "."
	}
	result, err := appliedTo(h.gateway.Unblock(r.Context(), name))
	return result.but(caveat), err
}

// remembers reports whether this instance holds an answer about a user, or a copy of theirs.
func (h *Handler) remembers(id string) bool {
	return h.gateway.Internal().Cache.Copies(httpcache.Change{Tags: []string{identify.UserTag(id)}}) > 0
}

func (h *Handler) knowsUser(ctx context.Context, id string) bool {
	members, _ := h.members(ctx, h.snapshot())
	total, _ := sum(members...)
	_, listed := total.Clients["identity:"+id]
	return listed || h.remembers(id)
}

type forgetRequest struct {
	Identity string `json:"identity"`
}

// forget is sent even if nothing is held here, since Redis and the other instances may hold more.
func (h *Handler) forget(r *http.Request, asked forgetRequest) (applied, error) {
	if asked.Identity == "" {
		return applied{}, errors.New("identity: is missing; give the user's id")
	}
	var caveat string
	if !h.remembers(asked.Identity) {
		caveat = fmt.Sprintf("This instance held nothing of the user %.80q.", asked.Identity)
	}
	result, err := appliedTo(h.gateway.Forget(r.Context(), asked.Identity))
	return result.but(caveat), err
}
