package aws

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/pintle-dev/pintle/modules/secrets/provider"
)

const markKey, markValue = "managed-by", "external-secrets"

type tag struct{ Key, Value string }

type tags []tag

// lacking returns those of some tags that are not among these.
func (have tags) lacking(want map[string]string) (missing tags) {
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if t := (tag{key, want[key]}); !slices.Contains(have, t) {
			missing = append(missing, t)
		}
	}
	return missing
}

// toPush returns what a push must add: the mark, and the tags of its options.
func (have tags) toPush(want map[string]string) tags {
	all := map[string]string{}
	maps.Copy(all, want)
	all[markKey] = markValue
	return have.lacking(all)
}

func (have tags) marked() bool { return slices.Contains(have, tag{markKey, markValue}) }

func (have tags) asSecret() provider.JSON {
	all := map[string]string{}
	for _, t := range have {
		all[t.Key] = t.Value
	}
	encoded, _ := json.Marshal(all) // strings always encode
	return encoded
}
