// Uploads the selected photos one per request, so that their number is unlimited, progress is visible, and a photo
// that fails can be retried.
{
  const MAX_PREVIEW_COUNT = 60; // Older previews are removed, or a phone runs out of memory.

  const form = document.getElementById("photos");
  const results = document.getElementById("results");
  const progress = document.getElementById("progress");
  const failures = document.getElementById("upload-failures");
  const retryButton = failures.querySelector("button");
  let retryableUploads = [];
  let isBusy = false;

  function isTooLarge(file) {
    return file.size > Number(form.dataset.maxBytes);
  }

  // Returns the HTML fragment with the photo's result. Throws an Error whose message is meant for the user.
  async function uploadPhoto({ file, survey, field }, isInBatch) {
    if (isTooLarge(file)) throw new Error(failures.dataset.tooLargeMessage);
    const body = new FormData();
    body.set("photo", file);
    body.set("survey", survey);
    body.set("field", field);
    body.set("modified", Math.round(file.lastModified / 1000));
    if (isInBatch) body.set("many", "yes");
    // With this Accept header, an error arrives as JSON instead of as an error page.
    const options = { method: "POST", body, headers: { Accept: "application/json" } };
    const response = await fetch(`${form.action}?part`, options).catch(() => null);
    if (!response) throw new Error(failures.dataset.offlineMessage);
    if (response.headers.get("Content-Type")?.includes("json")) throw new Error((await response.json()).error);
    const fragment = new DOMParser().parseFromString(await response.text(), "text/html").body;
    if (!fragment.querySelector(".result")) throw new Error(response.statusText);
    return fragment;
  }

  // Inserts `fragment` above the earlier results. A single link to the survey stays at the top.
  function showResult(fragment) {
    if (fragment.querySelector(".survey-link")) results.querySelector(".survey-link")?.remove();
    const surveyLink = results.querySelector(".survey-link");
    results.prepend(...fragment.children);
    if (surveyLink) results.prepend(surveyLink);
    const previews = [...results.querySelectorAll("img.photo")];
    for (const preview of previews.slice(MAX_PREVIEW_COUNT)) preview.remove();
  }

  function showFailure(file, error) {
    const item = document.createElement("li");
    item.textContent = `${file.name}: ${error.message}`;
    failures.querySelector("ul").append(item);
    failures.hidden = false;
  }

  function showProgress(completedCount, totalCount) {
    Object.assign(progress.querySelector("progress"), { value: completedCount, max: totalCount });
    progress.querySelector("span").textContent = `${completedCount} / ${totalCount}`;
    progress.hidden = false;
  }

  function setBusy(value) {
    isBusy = value;
    form.querySelector("button").disabled = value;
    retryButton.disabled = value;
  }

  async function uploadBatch(uploads) {
    const failureList = failures.querySelector("ul");
    setBusy(true);
    retryableUploads = [];
    failureList.replaceChildren();
    failures.hidden = true;
    for (const [index, upload] of uploads.entries()) {
      showProgress(index, uploads.length);
      try {
        showResult(await uploadPhoto(upload, uploads.length > 1));
      } catch (error) {
        if (!isTooLarge(upload.file)) retryableUploads.push(upload);
        showFailure(upload.file, error);
      }
    }
    showProgress(uploads.length - failureList.children.length, uploads.length);
    retryButton.hidden = retryableUploads.length === 0;
    setBusy(false);
    const summary = failures.hidden ? progress : failures;
    summary.scrollIntoView();
  }

  function handleSubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    const { photo: fileInput, survey, field } = form.elements;
    const files = [...fileInput.files];
    const newUploads = files.map((file) => ({ file, survey: survey.value, field: field.value }));
    const retriedUploads = retryableUploads.filter((upload) => !files.includes(upload.file));
    // A photo that was submitted automatically stays selected, so that the user can still add it to a survey.
    if (event.submitter) fileInput.value = "";
    results.replaceChildren();
    uploadBatch([...retriedUploads, ...newUploads]);
  }

  form.addEventListener("submit", handleSubmit);
  // A single photo is submitted at once. Several wait for the Scan button, so that a survey can be named first.
  form.elements.photo.addEventListener("change", ({ target }) => {
    if (target.files.length === 1 && !form.querySelector("details").open) form.requestSubmit();
  });
  retryButton.addEventListener("click", () => uploadBatch(retryableUploads));
  addEventListener("beforeunload", (event) => {
    if (isBusy) event.preventDefault();
  });
}
