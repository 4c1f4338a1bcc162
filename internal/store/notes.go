package store

import (
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
)

// Records of earlier formats lack something that ownership needs now. This file holds the
// notes that a migration adds for them, in both stores.

// Contested is the owner of an id that several callers have had. It is no caller's hash.
var Contested = Hash("contested")

// InheritanceKey is the key of a note which says that an owner has records from format 1.
// Those hold no ids, so their tasks are in no index. The note's Owner is a random value,
// which changes whenever more of them are found.
func InheritanceKey(owner Key) Key { return Hash("inheritance", string(owner[:])) }

// SpellingKey is the key of a note that stands in for the record of a context. Format 2
// stored that record under a hash of the id as it was spelled. If the spelling is none of
// the usual ones, nobody could find it from the canonical UUID. The note holds for every
// agent and tenant, as a record does not tell which it is for.
func SpellingKey(canonicalUUID string) Key { return Hash("spelling", canonicalUUID) }

// notes holds the notes that some records need.
type notes map[Key]note

type note struct {
	Record
	isInheritance bool
}

// addFor adds what one record needs.
func (n notes) addFor(r Record) {
	if r.fromVersion1 {
		n.add(InheritanceKey(r.Owner), note{Record{Owner: RandomKey(), Expires: r.Expires}, true})
	}
	if context, isUUID := uuidtext.Canonical(r.Text); isUUID && context != r.Text && !slices.Contains(uuidtext.Usual(context), r.Text) {
		n.add(SpellingKey(context), note{Record{Owner: r.Owner, Expires: r.Expires, Replica: r.Replica}, false})
	}
}

func (n notes) add(key Key, added note) {
	added.Record = merge(n[key].Record, added)
	n[key] = added
}

// merge returns the record that results from adding a note to an earlier one, which may not exist.
func merge(earlier Record, added note) Record {
	merged := added.Record
	merged.stored = earlier.stored
	if earlier.Expires.After(merged.Expires) {
		merged.Expires = earlier.Expires
	}
	if earlier.Exists() && earlier.Owner != merged.Owner && !added.isInheritance {
		merged.Owner = Contested
	}
	return merged
}
