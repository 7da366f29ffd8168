package webhook

import (
	"net/url"
	"slices"
	"strings"
)

const (
	// minSecretBytes keeps short words, such as a path of "/" or a value of "1", from being hidden all over a reply.
	minSecretBytes = 4
	// tokenBytes is the length from which a word is taken for a token, wherever it stands in a URL or a header.
	tokenBytes = 16
)

// secrets are the texts to hide in what a server says. Many servers repeat the path of a request that they refuse.
type secrets []string

func (s *secrets) add(texts ...string) {
	for _, text := range texts {
		if len(text) >= minSecretBytes {
			*s = append(*s, text)
		}
	}
}

func (s *secrets) addURL(u *url.URL) {
	password, _ := u.User.Password()
	s.add(u.Path, u.EscapedPath(), u.RawQuery, u.User.String(), password)
	for word := range strings.FieldsFuncSeq(u.Path+"/"+u.EscapedPath()+"?"+u.RawQuery, func(r rune) bool { return strings.ContainsRune("/?&=", r) }) {
		if len(word) >= tokenBytes {
			s.add(word)
		}
	}
}

func (s secrets) hide(text string) string {
	var pairs []string
	// The longest goes first, since one secret can be the start of another.
	for _, secret := range slices.SortedFunc(slices.Values(s), func(a, b string) int { return len(b) - len(a) }) {
		pairs = append(pairs, secret, "[hidden]")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
