package bloom

import (
	"context"
	"slices"
	"strings"
	"unicode"
)

// A handler may take a word in the place of an id, as in /users/me or
// /products/best-sellers, and no list of ids has it. Where the ids are numbers or
// UUIDs, a word is such an alias and no missing id, so the filter lets it through.
// Where they are words themselves, as user names are, it knows only the usual aliases.

// longestWord is below the length of random ids, which may lack a digit by chance.
const longestWord = 20

var usualAliases = []string{"me", "self", "current", "latest", "new", "search"}

// fewWords are added to a generation in which few ids are words. So every
// instance learns that with the bits. No id has such a key, and there are three
// to make a false positive rare.
var fewWords = [...]digest{digestOf("few words 1"), digestOf("few words 2"), digestOf("few words 3")}

func isWord(key string) bool {
	return len(key) <= longestWord && !strings.ContainsFunc(key, unicode.IsDigit)
}

// noteWords marks a listing in which at most a tenth of the ids are words.
func (b *bitmap) noteWords(words, ids int64) {
	if 10*words <= ids {
		for _, d := range fewWords {
			b.add(d)
		}
	}
}

func (f *Filter) mayBeAlias(ctx context.Context, id string) bool {
	key := Key(id)
	if !isWord(key) || strings.ContainsAny(id, " 0") { // a key has lost its spaces and leading zeros
		return false
	}
	return slices.Contains(usualAliases, key) || !slices.ContainsFunc(fewWords[:], func(d digest) bool { return f.store.absent(ctx, d) })
}
