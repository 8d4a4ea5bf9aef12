#include "common/ipc/lending/borrowed_folder.h"

#include <map>

#include "common/base/check.h"
#include "common/ipc/lending/shelf.h"

namespace relight::ipc {
namespace {

class BorrowedFolder final : public Folder::Source {
 public:
  BorrowedFolder(FolderManifest manifest, UniqueFd copies)
      : manifest_(std::move(manifest)), copies_(std::move(copies)) {}

  void add(const std::string& name, MappedBytes file) { large_[name] = std::move(file); }

  const std::string& path() const override { return manifest_.path; }

  std::vector<std::string> find(const std::string& pattern) override {
    const FolderManifest::Search* asked_by_the_front = manifest_.find_search(pattern);
    RELIGHT_CHECK(asked_by_the_front != nullptr);
    return asked_by_the_front->names;
  }

  Result<MappedBytes> copy(std::string_view name, std::span<const ByteRange> ranges) override {
    const FolderManifest::Copy* found = manifest_.find_copy(name, ranges);
    if (found == nullptr) {
      return make_error(ErrorKind::kInternal, "Start-up did not read {} in {}.", name, path());
    }
    return MappedBytes::of(copies_.get(), found->place.offset, found->place.size);
  }

  Result<MappedBytes> map(std::string_view name) override {
    if (const auto found = large_.find(name); found != large_.end()) return found->second;
    return copy(name, {});
  }

  bool holds(std::string_view name) const override { return large_.contains(name); }

 private:
  FolderManifest manifest_;
  UniqueFd copies_;
  std::map<std::string, MappedBytes, std::less<>> large_;
};

Result<UniqueFd> await_loan(Channel& shelf, Progress& progress) {
  while (true) {
    const FromShelf answer = TRY(shelf.await<FromShelf>());
    if (const auto* error = std::get_if<Error>(&answer)) return *error;
    if (std::holds_alternative<Lent>(answer)) return shelf.take_descriptor();
    progress.advance();
  }
}

}  // namespace

Result<Folder> borrow_folder(int door, const FolderManifest& manifest, Certainty certainty,
                             Progress& progress) {
  Channel shelf = TRY(visit_shelf(door));
  shelf.send(ToShelf{Borrow{manifest, certainty}});
  UniqueFd copies = TRY(await_loan(shelf, progress));
  auto folder = std::make_shared<BorrowedFolder>(manifest, std::move(copies));
  for (const FolderManifest::Held& held : manifest.held) {
    shelf.send(ToShelf{NextFile{}});
    const UniqueFd file = TRY(await_loan(shelf, progress));
    if (!file && certainty != Certainty::kNone) {
      return make_error(ErrorKind::kUnavailable, "{} in {} is being changed.", held.name,
                        manifest.path);
    }
    folder->add(held.name, TRY(file ? MappedBytes::of(file.get(), 0, held.size)
                                    : MappedBytes::unreadable(held.size)));
  }
  return Folder(std::move(folder));
}

}  // namespace relight::ipc
