// Package tuner finds how many calls a backend should get at once. Instances that
// share a backend each have their own tuner, and never talk to each other.
//
// There is no limit without evidence that concurrency is what makes the backend
// slow. Latency alone is no evidence: a handler with its own cache, a long poll or
// a slow third party all raise it on a backend that has room.
//
// A call's level is the logarithm of its latency, less its route's offset. So a few
// very slow calls cannot outweigh the rest, and more calls to a slow route change
// nothing. The baseline is the level without overload, and the load is the level less
// the baseline: at 0.7, calls take twice as long. Calls that end sooner than the floor,
// such as hits in a handler's own cache, do not use what is overloaded and are left out.
//
// A tuner has four states:
//
//   - Starting. The first calls run few at a time, so that some see the backend before
//     this instance has loaded it. That delays calls, and refuses none.
//   - Open (suspect.go). There is no limit. While more calls run than usual, the tuner
//     searches its history for a latency that a run of the latest calls has outlasted,
//     the quick ones too, and that earlier calls had not. If there is none, it raises
//     the floor above the quickest calls and searches again.
//   - On trial (trial.go). Of 100 calls at once, only 8 may now run, for a quarter of a
//     second or until some have ended. If they are no quicker, the tuner opens again.
//     If they are, the calls from before the climb give the first baseline.
//   - Limited (limit.go). After each window of calls, the limit moves toward where the
//     load equals a margin. There the backend does nearly its most, and is still quick.
//     Timeouts cut it to a quarter. The tuner opens a few seconds after the last wait.
//
// Two signs make a short run of slow calls enough for a trial: nothing has completed
// since the first calls, or one caller, a hog, has begun to make most of the calls. A hog's
// calls may be slow by nature, so its trial holds back only the hog and judges only the others.
//
// A higher level may be an overload, or calls that have become slower whatever the
// load. Only fewer calls at once can tell which (baseline.go). So all instances lower
// their limits at the same moment of the wall clock, and measure the baseline in that
// dip. Between dips, cuts stop at a quarter of the limit until they are seen to help.
//
// The constants were chosen on the scenarios in the tests; sweep_test.go says how.
//
// # What shows from outside
//
// Starting lasts 1.9 s at most. With no queue it can delay nothing, so a start in an overload may
// see no calm call, and then sets a limit only at the first timeouts.
//
// Under a limit, calls take 1.2 to 2 times their idle latency. A dip is half a second in every five,
// or longer for slow calls, and works best with clocks that agree within 100 ms. With more instances
// than useful slots the limit is 1, and that slot pauses between calls, for 2 s at most.
package tuner
