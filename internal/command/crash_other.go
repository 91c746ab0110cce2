//go:build !unix

package command

// abortOnCrash does nothing where there are no signals.
func abortOnCrash() {}
