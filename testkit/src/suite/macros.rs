//! Turns a suite's list of cases into tests for the caller, and into a table for the kit.

#[doc(hidden)]
#[macro_export]
macro_rules! __suite {
    (@module $suite:ident $cases:ident $driver:ident $attributes:tt
        $module:ident ($harness:expr) $($group:ident)*
    ) => {
        mod $module {
            use super::*;

            async fn harness_for_case() -> impl $crate::Harness<dyn $crate::__private::$driver> {
                $harness
            }

            $crate::__suite!(@test $attributes the_chosen_groups_agree_with_the_guarantees {
                $crate::$suite::check_groups(&[$(stringify!($group)),*], harness_for_case().await)
            });
            $crate::$cases!(portable @tests $suite $attributes);
            $($crate::$cases!($group @tests $suite $attributes);)*
        }
    };
    (@tests $suite:ident $attributes:tt $($file:ident [$($case:ident)*])*) => {
        $($($crate::__suite!(@test $attributes $case {
            $crate::$suite::run(stringify!($case), harness_for_case().await)
        });)*)*
    };
    (@test [$($attribute:tt)*] $name:ident { $case:expr }) => {
        #[test]
        $($attribute)*
        fn $name() {
            $crate::__private::block_on(async { $case.await });
        }
    };
    (@table $($file:ident [$($case:ident)*])*) => {
        &[$($((stringify!($case), |stage| Box::pin($file::$case(stage)))),*),*]
    };
}
