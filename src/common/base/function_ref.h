#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace relight {

template <typename Signature>
class FunctionRef;

// A borrowed callable. Unlike std::function it never allocates; it must not outlive its target.
template <typename Return, typename... Args>
class FunctionRef<Return(Args...)> {
 public:
  template <typename F>
    requires(!std::is_same_v<std::remove_cvref_t<F>, FunctionRef> &&
             std::is_invocable_r_v<Return, F&, Args...>)
  FunctionRef(F&& callable)
      : target_(const_cast<void*>(static_cast<const void*>(std::addressof(callable)))),
        call_([](void* target, Args... args) -> Return {
          return (*static_cast<std::remove_reference_t<F>*>(target))(std::forward<Args>(args)...);
        }) {}

  Return operator()(Args... args) const { return call_(target_, std::forward<Args>(args)...); }

 private:
  void* target_;
  Return (*call_)(void*, Args...);
};

}  // namespace relight
