// Package seal lets this module's packages reach behind a public type, without
// showing users anything. The public type embeds a Box through an unexported alias:
//
//	type sealed = seal.Box[*feed.Feed]
//
//	type Feed struct{ sealed }
//
// A Box has no exported method to promote, and only this module can import Open and Put.
package seal

// Box holds what is behind a public type.
type Box[T any] struct{ content T }

func (b *Box[T]) sealedContent() *T { return &b.content }

// Open returns the content of the Box that public embeds.
func Open[T any](public interface{ sealedContent() *T }) T { return *public.sealedContent() }

// Put fills the Box that public embeds. Call it before public is shared.
func Put[T any](public interface{ sealedContent() *T }, content T) { *public.sealedContent() = content }
